"""What a table's columns hold: their names, their numbers and their times. Every job on a table starts here."""
