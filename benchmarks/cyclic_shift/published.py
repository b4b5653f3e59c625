"""PSNR in dB as the paper gives it, by noise, test set and column."""

FIXED, RANGED, CORRELATED = "gaussian:25", "gaussian:5-50", "correlated:15"

_COLOUR = [
    "CBM3D",
    "S2S",
    "DBSN",
    "N2V",
    "Nr2N",
    "R2R",
    "NBR",
    "B2UB",
    "CSU(NBR)",
    "CSU(B2UB)",
    "N2N",
    "N2C",
]
_GREY = ["N2V", "NBR", "CSU(N2V)", "CSU(NBR)", "N2N", "N2C"]


def _row(columns, *values):
    return {column: value for column, value in zip(columns, values, strict=True) if value}


# fmt: off
PUBLISHED = {
    (FIXED, "Kodak24"): _row(_COLOUR, 31.87, 31.28, 31.64, 30.32, 30.70, 32.25,
                             32.08, 32.27, 32.28, 32.35, 32.41, 32.43),
    (FIXED, "BSD300"): _row(_COLOUR, 30.48, 29.86, 29.80, 29.34, 29.32, 30.91,
                            30.79, 30.87, 30.93, 30.90, 31.04, 31.05),
    (FIXED, "Set14"): _row(_COLOUR, 30.88, 30.08, 30.63, 28.84, 29.64, 31.32,
                           31.09, 31.27, 31.10, 31.07, 31.37, 31.40),
    (RANGED, "Kodak24"): _row(_COLOUR, 32.02, 31.37, 30.38, 30.44, None, 31.50,
                              32.10, 32.34, 32.43, 32.45, 32.50, 32.51),
    (RANGED, "BSD300"): _row(_COLOUR, 30.56, 29.87, 28.34, 29.31, None, 30.56,
                             30.73, 30.86, 30.92, 30.89, 31.07, 31.07),
    (RANGED, "Set14"): _row(_COLOUR, 30.94, 29.97, 29.49, 29.01, None, 30.84,
                            31.05, 31.14, 31.33, 31.24, 31.39, 31.41),
    (FIXED, "Urban100"): _row(_GREY, 26.82, 27.85, 27.67, 28.26, 28.86, 28.91),
    (FIXED, "BSD68"): _row(_GREY, 27.27, 28.15, 27.94, 28.31, 28.63, 28.68),
    (FIXED, "Set12"): _row(_GREY, 28.48, 29.16, 29.05, 29.38, 29.79, 29.89),
    (RANGED, "Urban100"): _row(_GREY, 26.12, 26.80, 26.82, 27.10, 27.22, 27.74),
    (RANGED, "BSD68"): _row(_GREY, 27.25, 27.96, 27.78, 28.19, 28.40, 28.72),
    (RANGED, "Set12"): _row(_GREY, 28.11, 28.57, 28.65, 28.89, 29.08, 29.54),
    (CORRELATED, "Urban100"): _row(_GREY, 28.73, 30.05, 29.97, 30.52, 31.48, 31.42),
    (CORRELATED, "BSD68"): _row(_GREY, 28.73, 30.01, 29.96, 30.25, 31.20, 31.23),
    (CORRELATED, "Set12"): _row(_GREY, 29.98, 30.62, 30.75, 30.82, 31.90, 31.93),
}
# fmt: on

# Table 5: the teacher, with Cyclic Shift, and with the uncertainty loss as well.
ABLATION = {
    "Kodak24": (32.265, 32.348, 32.350),
    "BSD300": (30.809, 30.929, 30.933),
    "Set14": (30.968, 31.099, 31.102),
}
