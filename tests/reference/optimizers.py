"""The runs of the tests in tests/optim, in PyTorch."""

import torch
from torch import optim
from torch.optim import lr_scheduler

STEPS = 12


def descent(make, batches=1, prepare=lambda params: None):
    def run(given):
        a, b = params = [given[name].requires_grad_() for name in "ab"]
        optimizer = make(params)
        for step in range(STEPS):
            ((torch.sin(a * b + step).sum() + (a * a).sum()) / batches).backward()
            if (step + 1) % batches == 0:
                prepare(params)
                optimizer.step()
                optimizer.zero_grad()
        return params

    return run


def clip(params):
    for each in params:
        each.grad *= 0.5
    torch.nn.utils.clip_grad_norm_(params, 1.5)
    torch.nn.utils.clip_grad_value_(params, 0.6)


def rates(make):
    def run(given):
        optimizer = optim.SGD([torch.zeros(1)], 0.1)
        schedule, seen = make(optimizer), []
        for step in range(STEPS):
            seen.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            schedule.step(*([given["metrics"][step]] if given else []))
        return [torch.tensor(seen)]

    return run


def lbfgs(steps, **options):
    def run(given):
        x = given["x"].requires_grad_()
        optimizer = optim.LBFGS([x], **options)

        def rosenbrock():
            optimizer.zero_grad()
            loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            return loss

        return [*(optimizer.step(rosenbrock) for _ in range(steps)), x]

    return run


def sparse_adam(given):
    table = given["table"].requires_grad_()
    optimizer = optim.SparseAdam([table], 0.1, (0.8, 0.9), 1e-3)
    for first, second in given["indices"]:
        optimizer.zero_grad()
        rows = [torch.nn.functional.embedding(each, table, sparse=True) for each in (first, second)]
        torch.sin(rows[0] * rows[1] + 1).sum().backward()
        optimizer.step()
    return [table]


OPTIMIZER_RUNS = {
    "LBFGS": lbfgs(3, lr=0.1, max_iter=4, history_size=3),
    "LBFGS_with_line_search": lbfgs(3, max_iter=6, max_eval=50, history_size=4, line_search_fn="strong_wolfe"),
    "SparseAdam": sparse_adam,
    "Adamax": descent(lambda p: optim.Adamax(p, 0.1), 3, clip),
    "SGD": descent(lambda p: optim.SGD(p, 0.1, momentum=0.8, dampening=0.3, weight_decay=0.1)),
    "SGD_nesterov": descent(lambda p: optim.SGD(p, 0.1, momentum=0.8, nesterov=True)),
    "Adam": descent(lambda p: optim.Adam(p, 0.1, (0.8, 0.9), 1e-3, 0.1)),
    "Adam_amsgrad": descent(lambda p: optim.Adam(p, 0.1, (0.8, 0.5), amsgrad=True)),
    "AdamW": descent(lambda p: optim.AdamW(p, 0.1)),
    "RMSProp": descent(optim.RMSprop),
    "RMSProp_in_full": descent(lambda p: optim.RMSprop(p, 0.02, 0.9, 1e-3, 0.1, 0.5, centered=True)),
    "AdaGrad": descent(lambda p: optim.Adagrad(p, 0.1, 0.2, 0.1, 0.3)),
    "groups": descent(lambda p: optim.AdamW([{"params": p[0]}, {"params": p[1], "lr": 0.2, "weight_decay": 0}], 0.1)),
    "accumulated_and_clipped": descent(lambda p: optim.SGD(p, 0.1, momentum=0.8, weight_decay=0.1), 3, clip),
    "factor": rates(lambda o: lr_scheduler.StepLR(o, 5, 0.5)),
    "multi_step": rates(lambda o: lr_scheduler.MultiStepLR(o, [2, 7])),
    "exponential": rates(lambda o: lr_scheduler.ExponentialLR(o, 0.8)),
    "polynomial": rates(lambda o: lr_scheduler.PolynomialLR(o, 9, 2)),
    "cosine": rates(lambda o: lr_scheduler.CosineAnnealingLR(o, STEPS, 0.01)),
    "one_cycle": rates(lambda o: lr_scheduler.OneCycleLR(o, 0.1, STEPS, cycle_momentum=False)),
    "warm_up": rates(lambda o: lr_scheduler.LinearLR(o, 1 / 5, total_iters=4)),
    "plateau": rates(lambda o: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.02)),
}
