"""What `auto` and `attack` try on each kind of question, and when."""
