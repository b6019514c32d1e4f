"""The statistical constants of fitting the compatibility check."""

from msgspec import Struct


class CompatibilityParameters(Struct, frozen=True):
    """A deviation is a sample's `compute_out_of_range_rms`. A central value is an interquartile mean."""

    half_width_in_stds: float = 2  # Of a feature's reference range.
    rounding_steps_per_std: int = 8  # The stored ranges' resolution, relative to the overall standard deviation.
    group_rounding_steps_per_std: int = 2  # That of a group's means, since a group may have only three samples.

    # The limit for incompatible samples is the largest of four terms.
    min_limit: float = 0.2  # Other tissues have deviations above this.
    single_feature_allowance: float = 1.5  # What one outlying feature may add to the sum of squared deviations.
    central_deviation_factor: float = 3.5
    upper_bound_factor: float = 1.5  # Multiplies the 95% bound, and the largest of the classes' central deviations.
    tail_factor: float = 1.4  # Multiplies the largest deviations of the inliers.

    upper_bound_z: float = 1.645  # The one-sided 95% normal quantile.
    max_unusual_ratio: float = 0.95  # The limit for unusual samples, relative to that for incompatible ones.
    small_site_sample_count: int = 8  # The limit of a site with n samples is inflated by √(1 + this / n).

    # The central correlation with the mean profile from which that profile is used: for a study, and for a site.
    min_profile_correlation: float = 0.25
    min_site_profile_correlation: float = 0.5
    min_correlation_ratio: float = 0.4  # A sample's correlation, relative to the central one. It is halved for a site.
    max_failing_fraction: float = 1 / 3  # If more of the study's samples fail the minimum correlation, it is not used.

    # Clustering the features into modules by k-means.
    module_fold_count: int = 5
    max_module_count: int = 8
    max_module_sample_count: int = 500
    module_iteration_count: int = 10

    # An outlier candidate's distance from its class median, relative to the median distance.
    outlier_distance_ratio: float = 1.5
    max_outlier_fraction: float = 0.15  # A larger group is a subpopulation of the study.
    max_outlier_iterations: int = 4

    # The distance from a class. Its limit withholds about 5% of the samples of the trained classes.
    class_marker_fraction: float = 0.05
    top_feature_fraction: float = 0.005
    min_marker_count: int = 10  # For both fractions.
    class_distance_z: float = 1.55
    panel_class_distance_z: float = 3  # A small panel has little power, and one measurement moves its distance.
    min_log_distance_std: float = 0.12  # A homogeneous study would otherwise reject any technical difference.
    max_calibration_sample_count: int = 100

    # The tissue distance.
    min_lineage_marker_count: int = 4
    min_lineage_count: int = 5
    marker_rank_power: int = 5
    tissue_limit: float = 0.7
    tissue_call_limit: float = 0.4  # From here some samples are of the study's tissue, so they keep their scores.


PARAMETERS = CompatibilityParameters()
