"""The torch calls for each core op, by family. A composite is taken only where they are exact."""
