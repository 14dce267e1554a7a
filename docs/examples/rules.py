"""What each SGD rule does on one problem. It writes rules.png."""

import matplotlib.pyplot as plt
import numpy as np

import isgd
from isgd import SGD, GradientDescent, ImplicitSGD, InversePower, InverseTime, plot

rng = np.random.default_rng(0)
X = rng.standard_normal((2000, 40))
y = X[:, :5] @ [2, -2, 1, -1, 0.5] + rng.standard_normal(2000)
loss, least = (
    "squared_error",
    np.mean((y - isgd.ISGDRegressor().fit(X, y).predict(X)) ** 2) / 2,
)

panels = {
    "Batch against stochastic": [
        SGD(loss, 0.002),
        SGD(loss, 0.02, batch_size=50),
        GradientDescent(loss, 0.2),
    ],
    "Momentum": [SGD(loss, 0.004, batch_size=50, momentum=m) for m in (0, 0.6, 0.9)],
    "Decaying rates": [
        ImplicitSGD(loss, rate)
        for rate in (0.01, InversePower(0.1, 0.5), InverseTime(1.5))
    ],
    "Averaging": [ImplicitSGD(loss, 0.01, average=on) for on in (False, True)],
    "Implicit against explicit": [kind(loss, 0.046) for kind in (SGD, ImplicitSGD)],
}
figure, axes = plt.subplots(2, 3, figsize=(14, 8.5), layout="constrained")
for (title, models), ax in zip(panels.items(), axes.flat, strict=False):
    for model in models:
        model.fit(X, y, epochs=10, records_per_epoch=10)
        plot.history(model, optimum=least, ax=ax).set_title(title)

ax = axes[-1, -1]
for name, options in {
    "none": {},
    "SimpleTruncation": {"truncation": isgd.SimpleTruncation(0.015, 10)},
    "TruncatedGradient": {"truncation": isgd.TruncatedGradient(0.15, period=10)},
    "cumulative L1": {"alpha": 0.15, "l1_ratio": 1},
}.items():
    model = SGD(loss, InverseTime(2, 200), **options)
    records = model.fit(X, y, epochs=3, records_per_epoch=20).history_
    ax.plot(records["epoch"], records["nonzeros"], label=name)
    print(f"{name}: {records['nonzeros'][-1]} non-zeros")
ax.set(title="Sparsity, with 5 true non-zeros", xlabel="epoch", ylabel="non-zeros")
ax.legend(frameon=False, fontsize="small")
figure.savefig("rules.png", dpi=80)
