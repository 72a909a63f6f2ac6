"""The registry of handlers by task kind."""

from wiltwatch_app.audits.sweep import SWEEP_TASK_KIND, plan_sweep
from wiltwatch_app.ranking.scheduling import RANK_TASK_KIND
from wiltwatch_app.ranking.task import rank_survey
from wiltwatch_app.tasks import webhooks
from wiltwatch_app.tasks.queue import Handler
from wiltwatch_app.trees import scheduling
from wiltwatch_worker.handlers import images, linking, webhook_delivery

HANDLERS: dict[str, Handler] = {
    **images.HANDLERS,
    scheduling.LINK: linking.HANDLER,
    RANK_TASK_KIND: Handler(rank_survey),
    SWEEP_TASK_KIND: Handler(plan_sweep),
    webhooks.WEBHOOK_TASK_KIND: webhook_delivery.HANDLER,
}
