"""What the fork servers import, so that no check has to."""

import numpy.random  # noqa: F401

from nodeproof.runner import survey_jobs, worker  # noqa: F401
from nodeproof.suite.registry import own_checks

own_checks()
