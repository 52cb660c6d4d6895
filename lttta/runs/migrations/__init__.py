"""What earlier releases stored, brought up to date."""
