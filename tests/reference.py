"""Every update rule, eagerly and in plain NumPy: the oracle for the kernels."""

import numpy as np
from scipy.special import expit, xlogy

import isgd

LOSSES = [
    "squared_error",
    "log_loss",
    "poisson",
    "gamma",
    isgd.Tweedie(1.4),
    isgd.NegativeBinomial(0.6),
    isgd.Huber(0.7),
    isgd.Quantile(0.3),
    "hinge",
]


def loss_value(loss, y, u):
    r = y - u
    match loss:
        case "squared_error":
            return r**2 / 2
        case "log_loss":
            return np.logaddexp(0, u) - y * u
        case "poisson":
            return np.exp(u) - y * u
        case "gamma":
            return y * np.exp(-u) + u
        case "hinge":
            return np.maximum(0, 1 - (2 * y - 1) * u)
        case isgd.Tweedie(power=p):
            constant = y ** (2 - p) / ((1 - p) * (2 - p))
            return (
                constant
                - y * np.exp((1 - p) * u) / (1 - p)
                + np.exp((2 - p) * u) / (2 - p)
            )
        case isgd.NegativeBinomial(dispersion=a):
            ratio = (1 + a * y) / (1 + a * np.exp(u))
            return xlogy(y, y) - y * u - (y + 1 / a) * np.log(ratio)
        case isgd.Huber(delta=delta):
            return np.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))
        case isgd.Quantile(level=level):
            return np.maximum(level * r, (level - 1) * r)


def score(loss, y, u):
    """q(u), the slope of the loss with its sign turned."""
    match loss:
        case "squared_error":
            return y - u
        case "log_loss":
            return y - expit(u)
        case "poisson":
            return y - np.exp(u)
        case "gamma":
            return y * np.exp(-u) - 1
        case "hinge":
            return (2 * y - 1) * ((2 * y - 1) * u < 1)
        case isgd.Tweedie(power=p):
            return y * np.exp((1 - p) * u) - np.exp((2 - p) * u)
        case isgd.NegativeBinomial(dispersion=a):
            return (y - np.exp(u)) / (1 + a * np.exp(u))
        case isgd.Huber(delta=delta):
            return np.clip(y - u, -delta, delta)
        case isgd.Quantile(level=level):
            return level - (y < u)


def rate_at(schedule, t):
    match schedule:
        case isgd.InverseTime(scale=scale, shift=shift):
            return scale / (t + shift)
        case isgd.InversePower(initial=initial, power=power):
            return initial / t**power
    return schedule


def soft_threshold(w, amount):
    return np.sign(w) * np.maximum(0, abs(w) - amount)


class Reference:
    """What all rules share. `theta` is the coefficients, then the intercept."""

    momentum = 0.0

    def __init__(
        self,
        loss,
        learning_rate,
        *,
        alpha=0.0,
        l1_ratio=0.0,
        l1_method="cumulative",
        truncation=None,
        average=False,
        fit_intercept=True,
    ):
        self.loss, self.schedule, self.truncation = loss, learning_rate, truncation
        self.l1, self.l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
        self.subgradient_l1 = self.l1 if l1_method == "subgradient" else 0.0
        self.average, self.fit_intercept = average, fit_intercept

    def fit(self, X, y, *, epochs=1, sample_weight=None, offset=None, coef_init=None):
        n, p = X.shape
        s = np.ones(n) if sample_weight is None else sample_weight
        offset = np.zeros(n) if offset is None else offset
        Z = np.column_stack([X, np.full(n, float(self.fit_intercept))])
        self.theta = np.append(np.zeros(p) if coef_init is None else coef_init, 0.0)
        self.velocity, self.owed, self.paid = np.zeros(p + 1), 0.0, np.zeros(p)
        self.n_updates_, self.epoch_losses, iterates = 0, [], []
        kept = np.flatnonzero(s)
        size = self.batch_size or len(kept)
        for _ in range(epochs):
            total = 0.0
            for rows in np.split(kept, range(size, len(kept), size)):
                self.n_updates_ += 1
                rate = rate_at(self.schedule, self.n_updates_)
                total += s[rows] @ loss_value(
                    self.loss, y[rows], Z[rows] @ self.theta + offset[rows]
                )
                shrink = self.step(Z[rows], y[rows], s[rows], offset[rows], rate)
                rate /= 1 - self.momentum
                self.theta[:-1] = self.truncated(self.penalised(rate, shrink), rate)
                iterates.append(self.theta.copy())
            self.epoch_losses.append(total / len(kept))
        reported = np.mean(iterates, axis=0) if self.average else self.theta
        self.coef_, self.intercept_ = reported[:-1], reported[-1]
        return self

    def penalised(self, rate, shrink):
        w = self.theta[:-1]
        self.owed = shrink * self.owed + rate * (self.l1 - self.subgradient_l1)
        self.paid *= shrink
        lowered = np.maximum(0, w - (self.owed + self.paid))
        raised = np.minimum(0, w + (self.owed - self.paid))
        new = np.select([w > 0, w < 0], [lowered, raised])
        self.paid += new - w
        return new

    def truncated(self, w, rate):
        rule = self.truncation
        if rule is None or self.n_updates_ % rule.period:
            return w
        if isinstance(rule, isgd.SimpleTruncation):
            return np.where(abs(w) <= rule.threshold, 0, w)
        pulled = soft_threshold(w, rate * rule.period * rule.gravity)
        return np.where(abs(w) <= rule.threshold, pulled, w)


class ImplicitSGD(Reference):
    batch_size = 1

    def step(self, Z, y, s, offset, rate):
        (z,), (y,), (s,), (offset,) = Z, y, s, offset
        c = 1 / (1 + rate * self.l2)
        shrink = np.append(np.full(len(z) - 1, c), 1)
        u0, kappa = z @ (shrink * self.theta) + offset, z @ (shrink * z)
        low, high = sorted([0.0, rate * s * score(self.loss, y, u0)])
        for _ in range(60):
            xi = (low + high) / 2
            if xi < rate * s * score(self.loss, y, u0 + xi * kappa):
                low = xi
            else:
                high = xi
        signs = np.sign(self.theta[:-1])
        self.theta = shrink * (self.theta + xi * z)
        self.theta[:-1] -= rate * self.subgradient_l1 * signs
        return c


class SGD(Reference):
    def __init__(self, *args, batch_size=1, momentum=0.0, nesterov=False, **common):
        super().__init__(*args, **common)
        self.batch_size, self.momentum, self.nesterov = batch_size, momentum, nesterov

    def step(self, Z, y, s, offset, rate):
        w = self.theta[:-1]
        g = -(s * score(self.loss, y, Z @ self.theta + offset)) @ Z / len(y)
        g[:-1] += self.l2 * w + self.subgradient_l1 * np.sign(w)
        self.velocity = self.momentum * self.velocity + rate * g
        self.theta -= (
            self.momentum * self.velocity + rate * g if self.nesterov else self.velocity
        )
        return 1 - rate * self.l2


class GradientDescent(SGD):
    def __init__(self, *args, **options):
        super().__init__(*args, batch_size=None, **options)
