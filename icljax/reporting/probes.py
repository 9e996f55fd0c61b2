from icljax.reporting.plots import plot_probes as plot_probes
