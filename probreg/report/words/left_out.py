"""What a posterior's LOO leaves out, in words."""

from probreg.bayes.loo.units import LeftOut, Unit


def unit_name(unit: Unit | None) -> str:
    if unit is None:
        return "single rows"
    if unit.kind == "cluster":
        return f"whole clusters of {unit.name}"
    return f"unbroken stretches of {unit.name or 'the rows, in their order'}"


def left_out_sentence(left_out: LeftOut) -> str:
    count = left_out.units.max() + 1
    turns = "one at a time" if count == left_out.folds else f"in {left_out.folds} folds"
    return (
        f"LOO leaves out {unit_name(left_out.unit)} ({count:,}, {turns}), and predicts each of "
        "their rows from the rest, under the model of the rows."
    )
