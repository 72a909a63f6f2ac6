"""Training of both networks on VOC data sets, with one shared loop."""
