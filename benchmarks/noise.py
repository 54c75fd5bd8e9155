"""How often a model that is compared with itself seems to differ in speed.

Usage: python noise.py
"""

from synthetic import chains

import normviz

if __name__ == "__main__":
    for name, source in {"vae": normviz.example("vae"), "one chain": chains(1, [2, 320, 64, 64], 32)}.items():
        timings = [normviz.compare(source, source, providers="cpu").timing for _ in range(20)]
        quiet, ratios = sum(t.verdict == "no measurable difference" for t in timings), [t.ratio for t in timings]
        print(f"{name}: no measurable difference in {quiet} of 20; ratios {min(ratios):.3f} to {max(ratios):.3f}")
