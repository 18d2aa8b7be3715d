from gemmpick.cli.output import results
from gemmpick.cli.registry_options import Card, TrackingUri
from gemmpick.experiments import extras
from gemmpick.problem import InputError


def command(gpu: Card = None, tracking_uri: TrackingUri = None) -> None:
    """Make the previous champion the champion again, and install it.

    Example: gemmpick rollback --gpu H200
    """
    extras.require("train")
    from gemmpick.experiments import user_selectors
    from gemmpick.experiments.registry import Registry, open_store

    registry = Registry.of_card(open_store(tracking_uri), gpu)
    if (champion := registry.champion()) is None:
        raise InputError(f"{registry.name} has no champion, so there is nothing to roll back")
    previous = registry.predecessor(champion)
    # Fetched first, so that a version which cannot be read changes nothing.
    file = registry.selector(previous) if previous else None
    registry.set_champion(previous)
    if file:
        path = user_selectors.install(file)
        results.print(f"Version {previous} of {registry.name} is the champion again: {path}")
    else:
        user_selectors.path_for(registry.gpu).unlink(missing_ok=True)
        results.print(
            f"Version {champion} was the first champion of {registry.name}. It is uninstalled, and "
            "picks are as shipped."
        )
