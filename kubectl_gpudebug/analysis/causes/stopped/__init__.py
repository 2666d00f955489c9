"""Why a job, or one of its processes, makes no calls at all."""
