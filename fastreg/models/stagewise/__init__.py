"""Forward stagewise regression."""
