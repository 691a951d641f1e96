"""Time adelie's lasso path on a problem read from standard input. It runs under NumPy 1."""

import pickle
import sys
import time


def main():
    import adelie
    import numpy as np
    import scipy.sparse

    plain, shape, order, tol, group_size = pickle.load(sys.stdin.buffer)
    y, alphas, *parts = (np.frombuffer(data, kind).copy() for data, kind in plain)
    if len(parts) == 1:
        X = parts[0].reshape(shape, order=order)
    else:
        X = adelie.matrix.sparse(scipy.sparse.csc_matrix(tuple(parts), shape))
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        state = adelie.grpnet(
            X,
            adelie.glm.gaussian(y),
            groups=np.arange(0, shape[1], group_size),
            lmda_path=alphas,
            tol=tol,
            intercept=False,
            early_exit=False,
            progress_bar=False,
        )
        seconds.append(time.perf_counter() - start)
    coefs = np.zeros((len(alphas), shape[1]))
    coefs[: state.betas.shape[0]] = state.betas.toarray()
    pickle.dump((min(seconds), coefs.tobytes()), sys.stdout.buffer)


if __name__ == "__main__":
    main()
