from tests.app.training.conftest import harness

__all__ = ["harness"]
