"""From presets to parts."""
