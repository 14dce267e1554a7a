"""Predict each click, then learn it. Halfway through, the favourite advert changes."""

import warnings

import numpy as np

import isgd

warnings.simplefilter("ignore", isgd.DriftWarning)  # tastes do change
rng, model = np.random.default_rng(0), isgd.ISGDClassifier()
for t in range(40_000):
    ad, user = rng.choice(["shoes", "books", "games"]), rng.integers(10 + t // 50)
    event = {"ad": ad, "user": f"u{user}", "price": rng.lognormal(3)}
    chance = model.predict_proba_one(event)[True]
    favourite = "shoes" if t < 20_000 else "books"
    model.learn_one(event, rng.random() < (0.4 if ad == favourite else 0.05))

shoes = model.predict_proba_one(event | {"ad": "shoes"})
books = model.predict_proba_one(event | {"ad": "books"})
print(f"shoes {shoes[True]:.2f}, books {books[True]:.2f}")
print(f"{model.coef_.size} coefficients, recent log loss {model.recent_loss_:.3f}")
assert books[True] > shoes[True]
