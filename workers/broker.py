"""The Celery app. A message holds only a job's id, and is acknowledged on receipt."""

import structlog
from celery import Celery

from store.settings import Settings

RUN_JOB, HELP_JOB = "seepage.run_job", "seepage.help_job"

log = structlog.get_logger()


def celery_app(settings: Settings) -> Celery:
    """With no broker set, messages pass in memory to a worker in this process."""
    url = settings.broker_url.get_secret_value() if settings.broker_url else "memory://localhost"
    app = Celery("seepage", broker=url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        # In memory there is one worker, and a prefetch limit would only make it wait for its own acks.
        worker_prefetch_multiplier=1 if settings.broker_url else 0,
        worker_disable_prefetch=url.startswith("redis"),
        broker_connection_max_retries=None,
        broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 30, "max_retries": 0}
        if settings.broker_url
        else {"polling_interval": 0.02},
    )
    return app


def send_job(app: Celery, job: str, queue: str, task: str = RUN_JOB) -> None:
    """Call it after the commit. If the broker is down, a worker's sweeper sends the job later."""
    try:
        app.send_task(task, args=[job], queue=queue)
    except Exception as error:
        log.warning("job not sent", job=job, error=type(error).__name__)
