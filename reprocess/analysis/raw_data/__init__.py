"""From a row of a catalogue back to its samples: open them, show them and extract them."""
