"""Database infrastructure that knows no model: connections, SQL files, pagination and deletion."""
