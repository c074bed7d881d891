"""Linear systems, by loops over the columns of a batch of square matrices."""

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten.factories import eye
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.slices import tril, triu

rules = RuleSet("pt2")


def _transposed(x: Value) -> Value:
    return ops.move_axis(x, -1, -2)


def _eliminated(a: Value, b: Value) -> tuple[Value, Value]:
    """The solution of `a @ x = b` by Gauss and Jordan, and factors of the determinant of `a`.

    The greatest element that is left in a column is its pivot.
    """
    batch, size = ops.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    start = ops.concat(*(ops.broadcast(v, shape=[*batch, *v.shape[-2:]]) for v in (a, b)), axis=-1)
    here = ops.unsqueeze(ops.iota(size=size), 1)

    def step(index: Value, rows: Value) -> list[Value]:
        column = ops.unsqueeze(index, 0)
        candidates = ops.select(here < index, -1, ops.absolute(ops.gather(rows, column, axis=-1)))
        best = ops.argmax(candidates, axis=-2, keep=True)
        chosen = ops.gather_along(
            rows, ops.broadcast(best, shape=[*batch, 1, rows.shape[-1]]), axis=-2
        )
        rows = ops.select(ops.equal(here, best), ops.gather(rows, column, axis=-2), rows)
        pivot = ops.gather(chosen, column, axis=-1)
        unit = chosen / ops.select(ops.equal(pivot, 0), 1, pivot)
        rows = ops.select(
            ops.equal(here, index), unit, rows - ops.gather(rows, column, axis=-1) * unit
        )
        signed = ops.select(ops.equal(best, index), pivot, -pivot)
        return [ops.reshape(rows, shape=start.shape), ops.reshape(signed, shape=batch)]

    if size == 0:
        return ops.narrow(start, -1, 0, b.shape[-1]), ops.full([0, *batch], 1, a.dtype)
    rows, pivots = ops.loop(size, [start], step)
    return ops.narrow(rows, -1, size, b.shape[-1]), pivots


def _solved(a: Value, b: Value, *, checks: bool = True) -> tuple[Value, Value]:
    """The solution, and as in LAPACK the number of the first pivot that is 0, or else 0."""
    x, pivots = _eliminated(a, b)
    return x, _first_failure(ops.equal(pivots, 0), "a matrix is singular" if checks else "")


def _first_failure(failures: Value, message: str) -> Value:
    if message:
        ops.require(~failures, message)
    ended = ops.pad(
        ops.cast(failures, dtype=DType.INT32),
        before=[1] + [0] * (failures.rank - 1),
        after=[0] * failures.rank,
    )
    return ops.argmax(ended, axis=0, dtype=DType.INT32)


@lower(rules, "linalg_inv inverse linalg_inv_ex")
def inverse(a: Value, *, check_errors: bool = True) -> tuple[Value, Value]:
    return _solved(a, eye(n=a.shape[-1], dtype=a.dtype), checks=check_errors)


@lower(rules, "linalg_solve linalg_solve_ex")
def solve(a: Value, b: Value, *, left: bool, check_errors: bool = True) -> list[Value]:
    if b.rank == 1 or b.shape == a.shape[:-1]:
        x, info = _solved(a, ops.unsqueeze(b, -1), checks=check_errors)
        return [ops.squeeze(x, -1), info]
    turn = (lambda x: x) if left else _transposed
    x, _ = _eliminated(turn(a), turn(b))
    # There is one result for each matrix, however many right sides it is given.
    return [turn(x), _solved(a, ops.narrow(a, -1, 0, 0), checks=check_errors)[1]]


@lower(rules, "linalg_solve_triangular")
def solve_triangular(a: Value, b: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    a = triu(a, diagonal=int(unitriangular)) if upper else tril(a, diagonal=-unitriangular)
    a = a + eye(n=a.shape[-1], dtype=a.dtype) if unitriangular else a
    return _eliminated(a, b)[0] if left else _transposed(_eliminated(*map(_transposed, (a, b)))[0])


@lower(rules, "linalg_slogdet slogdet")
def slogdet(a: Value) -> list[Value]:
    _, pivots = _eliminated(a, ops.narrow(a, -1, 0, 0))
    logarithms = ops.log(ops.absolute(pivots))
    return [ops.reduce_prod(ops.sign(pivots), axes=[0]), ops.reduce_sum(logarithms, axes=[0])]


@lower(rules, "logdet")
def logdet(a: Value) -> Value:
    sign, logarithm = slogdet(a)
    return ops.select(sign < 0, float("nan"), logarithm)


@lower(rules, "linalg_cholesky linalg_cholesky_ex cholesky")
def cholesky(a: Value, *, upper: bool, check_errors: bool = True) -> list[Value]:
    """Each column of the factor is taken out of what is left of the matrix."""
    if a.shape[-1] == 0:
        return [a, ops.full(a.shape[:-2], 0, DType.INT32)]
    here = ops.iota(size=a.shape[-1])

    def step(index: Value, rest: Value) -> list[Value]:
        column = ops.select(here < index, 0, ops.gather(rest, index, axis=-1))
        pivot = ops.gather(column, index, axis=-1)
        column = column / ops.unsqueeze(ops.sqrt(pivot), -1)
        taken = ops.unsqueeze(column, -1) * ops.unsqueeze(column, -2)
        return [ops.reshape(rest - taken, shape=a.shape), column, ~(pivot > 0)]

    _, columns, failures = ops.loop(a.shape[-1], [_transposed(a) if upper else a], step)
    info = _first_failure(failures, "a matrix is not positive-definite" if check_errors else "")
    return [ops.move_axis(columns, 0, -2 if upper else -1), info]


@lower(rules, "cholesky_solve")
def cholesky_solve(b: Value, factor: Value, *, upper: bool) -> Value:
    low = tril(_transposed(factor) if upper else factor, diagonal=0)
    return _eliminated(_transposed(low), _eliminated(low, b)[0])[0]


@lower(rules, "cholesky_inverse")
def cholesky_inverse(factor: Value, *, upper: bool) -> Value:
    return cholesky_solve(eye(n=factor.shape[-1], dtype=factor.dtype), factor, upper=upper)
