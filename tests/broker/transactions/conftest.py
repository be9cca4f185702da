from tests.simulation.fixtures import new_scene, scene

__all__ = ["new_scene", "scene"]
