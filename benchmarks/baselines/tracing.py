"""MLflow tracing, straight to the database and unqueued. It writes only after the call."""

import mlflow

from benchmarks.harness.sandbox import Storage
from benchmarks.harness.workload import Turn


class Tracing:
    def __init__(self, storage: Storage) -> None:
        mlflow.set_tracking_uri(storage.url.replace("postgresql:", "postgresql+psycopg:"))
        experiment = mlflow.create_experiment("benchmark", storage.directory.as_uri())
        mlflow.set_experiment(experiment_id=experiment)

    def record_turn(self, turn: Turn) -> str:
        with mlflow.start_span("chat", span_type="CHAT_MODEL") as span:
            mlflow.update_current_trace(metadata={"mlflow.trace.session": turn.thread})
            span.set_inputs(turn.request)
            span.set_outputs(turn.response)
        return str(span.trace_id)

    def read_input(self, handle: str) -> list[str]:
        request = mlflow.get_trace(handle).data.spans[0].inputs
        return [message["content"] for message in request["messages"]]
