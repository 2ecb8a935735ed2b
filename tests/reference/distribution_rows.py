"""The rows of tests/ops/table/distribution_rows.cpp, in PyTorch."""

from torch.distributions import Bernoulli, Beta, Categorical, Normal, Uniform, kl_divergence


def figures(p, q, value):
    return [p.log_prob(value), p.entropy(), kl_divergence(p, q)]


def figures_of_both(p, q, value):
    return [p.log_prob(value) + q.log_prob(value), p.entropy() + q.entropy(), kl_divergence(p, q)]


DISTRIBUTIONS = {
    "Normal": lambda a, b, c: figures(Normal(a, b + 2), Normal(c, 2), c),
    "Uniform": lambda a, b, c: figures(Uniform(a - 4, b + 4), Uniform(c - 8, 8), c),
    "Beta": lambda a, b, c: figures(Beta(a + 2, b + 2), Beta(c + 2, 2), c / 4 + 0.5),
    "Bernoulli": lambda a, b, i: figures_of_both(Bernoulli(logits=a), Bernoulli(b / 4 + 0.5), i.double()),
    "Categorical": lambda a, b, i: figures_of_both(Categorical(logits=a), Categorical(b + 2), i),
}
