"""How much one job has been held up by the box's other work."""


class Pace:
    """Shared by all the children of a job, so that `patience` is for the job and not for each repository."""

    children = 0  # started at idle priority, by it and by the jobs that ran straight before it
    gave_way = 0.0  # seconds for which its own were stopped
    starved = False  # one got too little CPU, so the rest run at normal priority
