"""The count of what one program of a kernel does."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from gemmpick.autotuning.untimed.tiles import TileValue

_SECTOR_BYTES, _LINE_BYTES = 32, 128

# A total counts each trip of a loop. The others count the source once.
TOTALS = (
    *("loaded_bytes", "loaded_sectors", "loaded_lines", "loads"),
    *("stored_bytes", "stored_sectors", "stores", "atomic_elements"),
    *("dot_flops", "dots", "wide_dot_flops"),
    *("elementwise", "transcendental", "reduced", "reductions", "scanned", "transposed", "trips"),
    *("operations", "integer_elements", "divided", "column_reductions", "computed_operand_bytes"),
)
LARGEST = (
    *("largest_load", "largest_store", "largest_tile", "largest_reduction", "longest_reduction"),
    *("dot_rows", "dot_columns", "dot_depth", "dot_output", "dot_operand_bytes"),
    *("loop_loaded_bytes", "loop_dot_loaded_bytes", "longest_loop", "carried_bytes"),
)
NAMES = (*TOTALS, *LARGEST, "fewest_dot_rows", "live_bytes", "live_computed_bytes", "code_elements")


class ProgramWork:
    def __init__(self) -> None:
        self._counts = dict.fromkeys(NAMES, 0.0)
        self._repeats, self._clock = 1.0, 0
        self._tiles: list[TileValue] = []

    def counts(self) -> dict[str, float]:
        """What a product takes straight from a load may stay in shared memory."""
        computed = [tile for tile in self._tiles if tile.origin != "load"]
        live = {"live_bytes": self._peak(self._tiles), "live_computed_bytes": self._peak(computed)}
        return self._counts | live

    def _peak(self, tiles: list[TileValue]) -> float:
        changes = [0.0] * (self._clock + 1)
        for tile in tiles:
            changes[tile.born] += tile.bytes
            changes[max(tile.born, tile.last_used)] -= tile.bytes
        return max(accumulate(changes))

    def add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._counts[name] += self._repeats * amount

    def reach(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._counts[name] = max(self._counts[name], amount)

    def made(self, tile: TileValue, *operands: TileValue) -> TileValue:
        """Notes how long each tile of numbers must be kept, which is what fills the registers."""
        self._clock += 1
        for operand in operands:
            operand.last_used = self._clock
        tile.born = self._clock
        if tile.shape and tile.element.is_float and not tile.element.is_pointer:
            self._tiles.append(tile)
            self.reach(largest_tile=tile.size)
            self._counts["code_elements"] += tile.size
        return tile

    def load(self, pointers: TileValue) -> None:
        runs = pointers.bytes / pointers.run_bytes
        self.add(loads=1, loaded_bytes=pointers.bytes)
        self.add(loaded_sectors=max(runs, pointers.bytes / _SECTOR_BYTES))
        self.add(loaded_lines=max(runs, pointers.bytes / _LINE_BYTES))
        self.reach(largest_load=pointers.size)

    def store(self, pointers: TileValue) -> None:
        sectors = pointers.bytes / min(pointers.run_bytes, _SECTOR_BYTES)
        self.add(stores=1, stored_bytes=pointers.bytes, stored_sectors=sectors)
        self.reach(largest_store=pointers.size)

    def dot(self, left: TileValue, right: TileValue) -> None:
        (rows, depth), columns = left.shape[-2:], right.shape[-1]
        flops = 2 * left.size * columns
        self.add(dots=1, dot_flops=flops, wide_dot_flops=flops * (left.element.size > 2))
        self.add(computed_operand_bytes=sum(x.bytes for x in (left, right) if x.origin != "load"))
        self.reach(dot_rows=rows, dot_columns=columns, dot_depth=depth, dot_output=rows * columns)
        self.reach(dot_operand_bytes=left.bytes + right.bytes)
        self._counts["fewest_dot_rows"] = min(self._counts["fewest_dot_rows"] or rows, rows)

    @contextmanager
    def repeated(self, times: float) -> Iterator[None]:
        before, self._repeats = self._repeats, self._repeats * times
        try:
            yield
        finally:
            self._repeats = before

    @contextmanager
    def loop(self, trips: float, is_unrolled: bool) -> Iterator[None]:
        """Only a loop that stays one is pipelined, with `num_stages` copies of what it loads."""
        before, began, older = dict(self._counts), self._clock, list(self._tiles)
        with self.repeated(trips):
            yield
            if is_unrolled or trips <= 1:
                return
            self.add(trips=1)
            loaded = (self._counts["loaded_bytes"] - before["loaded_bytes"]) / self._repeats
        carried = [tile for tile in older if tile.last_used > began]
        self.made(TileValue(), *carried)
        self.reach(longest_loop=trips, carried_bytes=sum(tile.bytes for tile in carried))
        if self._counts["trips"] - before["trips"] <= 1.001 * trips * self._repeats:  # innermost
            has_dot = self._counts["dots"] > before["dots"]
            self.reach(loop_loaded_bytes=loaded, loop_dot_loaded_bytes=loaded * has_dot)
