"""How a command ends. Where several apply, bad input wins, and then the lowest."""

FINE = 0
WRONG = 1  # a wrong answer, a crash or a timeout
BAD_INPUT = 2
REGRESSION = 3  # only under a gate
INCOMPLETE = 4  # also: nothing ran, a gate could not judge, or an unforeseen error
