"""The smallest change that makes a stack run.

A fix is proposed as what the user would type. That goes back through the readers, and the result is judged again; only
a fix that then runs is offered.
"""
