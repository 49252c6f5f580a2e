unsigned step(unsigned count) { return count + 1; }
