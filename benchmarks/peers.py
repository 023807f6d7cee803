"""The methods that users would otherwise pick, each with the settings that its docs suggest."""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import ARDRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

Gaussians = tuple[np.ndarray, np.ndarray]


def gaussian_process(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Gaussians:
    """A length scale for each input, and one start of the optimiser."""
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel(0.1)
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, y).predict(new, return_std=True)


def boosting(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Gaussians:
    """It has no error bars, so it gets its own five-fold error as a constant one."""
    model = HistGradientBoostingRegressor(random_state=0)
    order = np.random.default_rng(0).permutation(len(y))
    spread = np.std(y[order] - cross_val_predict(model, x[order], y[order]))
    return model.fit(x, y).predict(new), np.full(len(new), spread)


def ngboost(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Gaussians:
    """Up to 2,000 trees, stopped early on a tenth of the training rows."""
    from ngboost import NGBRegressor

    model = NGBRegressor(n_estimators=2000, early_stopping_rounds=50, verbose=False, random_state=0)
    model.fit(x, y)
    parameters = model.pred_dist(new, max_iter=model.best_val_loss_itr).params
    return parameters["loc"], parameters["scale"]


def ard_support(x: np.ndarray, y: np.ndarray) -> Any:
    """Inputs whose coefficient is over two posterior standard deviations from zero."""
    model = ARDRegression().fit(scale(x), scale(y))
    spread = np.full(x.shape[1], np.inf)
    spread[model.lambda_ < model.threshold_lambda] = np.sqrt(np.diag(model.sigma_))
    return np.abs(model.coef_) > 2 * spread


def lassonet_support(x: np.ndarray, y: np.ndarray) -> Any:
    """Inputs at the point of the penalty path with the least validation error."""
    from lassonet import LassoNetRegressor

    model = LassoNetRegressor(path_multiplier=1.1, verbose=0, random_state=0, torch_seed=0)
    path = model.path(scale(x), scale(y))
    return min(path, key=lambda point: point.val_loss).selected.numpy()
