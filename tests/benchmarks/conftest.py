from tests.models.conftest import voc_dataset_factory

__all__ = ["voc_dataset_factory"]
