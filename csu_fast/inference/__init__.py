"""Running a trained model on planes, series and files."""
