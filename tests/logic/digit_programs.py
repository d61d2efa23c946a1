"""A digit addition program and small networks for it."""

from torch import nn

from neurosym_har.logic import parse_program

DIGITS = parse_program(
    """nn(net, [X], Y, [0, 1, 2]) :: digit(X, Y). nn(similarity_net, [X, Y]) :: similar(X, Y).
    t(0.75)::reliable.
    addition(A, B, Sum) :- digit(A, M), digit(B, N), Sum is M + N.
    agree(A, B) :- reliable, similar(A, B), digit(A, N), digit(B, N)."""
)


class SimilarityNetwork(nn.Bilinear):
    def forward(self, first, second):
        return super().forward(first, second).sigmoid()


def make_classifier(size):
    return nn.Sequential(nn.Linear(4, size), nn.Softmax(-1)).double()
