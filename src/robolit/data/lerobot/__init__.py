"""Reading, checking and writing datasets in LeRobot's formats."""
