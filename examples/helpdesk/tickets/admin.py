from django.contrib import admin
from django.utils.html import format_html

from lineage.models import Thread
from muniment.console.threads import ThreadAdmin
from tickets.models import Ticket

admin.site.unregister(Thread)


@admin.register(Thread)
class TicketThreadAdmin(ThreadAdmin):
    """Muniment's pages for threads, with a column and a panel for the ticket."""

    list_display = [*ThreadAdmin.list_display, "topic"]
    page_template = "tickets/thread.html"

    def get_queryset(self, request):
        return super().get_queryset(request).prefetch_related("ticket")

    @admin.display(description="Topic")
    def topic(self, thread):
        return thread.ticket.get_topic_display() if hasattr(thread, "ticket") else None


@admin.register(Ticket)
class TicketAdmin(admin.ModelAdmin):
    list_display = ["__str__", "topic", "needs_agent", "conversation"]
    list_filter = ["needs_agent", "topic"]
    readonly_fields = ["conversation"]
    list_select_related = ["thread"]
    view_on_site = False

    def has_add_permission(self, request):
        return False

    @admin.display(description="Conversation")
    def conversation(self, ticket):
        url = ticket.thread.get_absolute_url()
        return format_html('<a href="{}">Read it in the console</a>', url)
