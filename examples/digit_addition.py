"""A custom DeepProbLog program and network on the compiled circuit: learn digits from their sums."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import neurosym_har as nh
from neurosym_har.logic import parse_program

RULES = """
nn(digit_net, [Image], Digit, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) :: digit(Image, Digit).
addition(A, B, Sum) :- digit(A, First), digit(B, Second), Sum is First + Second.
"""

torch.manual_seed(0)
pixels, targets = load_digits(return_X_y=True)
images, digits = torch.tensor(pixels, dtype=torch.float32) / 16, torch.tensor(targets)
training, held_out = torch.randperm(len(images)).split(1400)

network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
addition = nh.NeuralQuery(
    parse_program(RULES), "addition(A, B, Sum)", ["A", "B"], {"digit_net": network}, outputs="logits"
)

optimiser = torch.optim.Adam(addition.parameters(), lr=0.01)
for _ in range(500):
    first, second = training[torch.randint(len(training), (2, 64))]
    log_sums = addition(images[first], images[second])  # (batch, 19): column s is Sum = s
    loss = nn.functional.nll_loss(log_sums, digits[first] + digits[second])
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

accuracy = (network(images[held_out]).argmax(1) == digits[held_out]).float().mean()
print(f"Trained on sums alone, the network reads {accuracy:.1%} of {len(held_out)} held-out digits.")
