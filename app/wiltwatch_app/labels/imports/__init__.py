"""Import of labels from other tools into a survey, as reviewed trees."""
