"""Field work: ground checks, felling, and forest management compartments."""
