"""From audio to text: the searches, the recognizer, and tuning."""
