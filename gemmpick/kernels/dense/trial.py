"""The trial of dense GEMM, whose fp8 operands have scales and may be preshuffled."""

from gemmpick.kernels.common.product_trial import Operands, ProductTrial
from gemmpick.kernels.dense.panels import shuffled, unshuffled


class DenseTrial(ProductTrial):
    def _completed(self, plain: Operands, is_exact: bool) -> Operands:
        m, n, variant = self._problem.m, self._problem.n, self._problem.variant
        if variant.scale == "none":
            return plain
        shapes = ((m, 1), (1, n)) if variant.scale == "row" else ((), ())
        scales = [self._random.uniform(shape, 0.5, 1) for shape in shapes]
        if is_exact:  # 1 or 2, and always 2 where one scale serves the whole tensor
            scales = [(2 * x).round() if x.dim() else x.fill_(2) for x in scales]
        b = shuffled(plain.b) if variant.preshuffled else plain.b
        return plain._replace(b=b, scale_a=scales[0], scale_b=scales[1])

    def _for_reference(self, operands: Operands) -> Operands:
        return operands._replace(b=unshuffled(operands.b))
