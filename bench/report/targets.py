"""The ratios that each group and each row aim for."""

MOST_FOR_A_ROW = 10  # In a group's mean, so that one slow path of a peer cannot carry the group.

TARGETS: dict[str, dict[str, float]] = {
    "cpu": {
        "classic": 2.2,
        "tiny": 3,
        "large": 4,
        "dense": 1.5,
        "low": 2.5,
        "fused": 7,
        "models": 2,
        "deployed": 1.15,
        "training": 1.6,
    },
    "cuda": {
        "classic": 1.6,
        "tiny": 1.6,
        "large": 1.2,
        "dense": 1,
        "low": 1.1,
        "fused": 3,
        "models": 1.5,
        "cores": 0.8,
        "training": 1.2,
    },
}
FLOORS = {"cpu": 0.9, "cuda": 0.7}
FLOORS_OF_GROUPS = {"models": 1, "cores": 0.5, "training": 1.1, "deployed": 1.15}
