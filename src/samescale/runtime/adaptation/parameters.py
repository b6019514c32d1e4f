"""The statistical constants of adapting. docs/methods/adapting.md describes the method."""

from msgspec import Struct


class AdaptationParameters(Struct, frozen=True):
    """The limits of valid input, and of the computation's cost."""

    min_sample_count: int = 6
    fold_count: int = 5
    # A held-out estimate uses fewer folds if this many patients remain, since each fold costs a fit of the scale.
    sufficient_patient_count: int = 60
    sufficient_array_patient_count: int = 30

    # Gene coverage. Real pairs of platforms retained as little as 14% of the weight, and most calls were correct.
    min_weight_fraction: float = 0.1
    min_small_rule_weight_fraction: float = 0.5
    small_rule_gene_count: int = 10

    min_member_probability: float = 0.8  # For an unlabelled sample to show that the site has its class.
    # Of a predicted class's two clusters, the lower stays out of its profile if its marker score is under this ratio.
    min_marker_score_ratio: float = 0.55
    member_marker_count: int = 50

    importance_sample_count: int = 2000
    predictive_sample_count: int = 400
    max_likelihood_sample_count: int = 100  # A larger site is subsampled, and counts as this many samples.


class TransferParameters(Struct, frozen=True):
    """The model of a site. benchmarks/parameters.py tests those of a classifier on tasks that are left out."""

    gene_variance_prior_df: float = 100  # Shrinks each gene's variance ratio towards the pooled ratio.
    variance_prior_df: float = 8  # Shrinks the variance ratio of a score with cut-offs, and widens z-score bounds.
    single_class_prior: float = 0.1  # The prior probability that an unlabelled site has only one class.
    prior_concentration: float = 3  # Of the Dirichlet prior of its class proportions otherwise.
    separation_ratio: float = 0.7  # The site's class separation over the study's, which gene selection inflates.
    shared_log_std: float = 0.4  # The prior uncertainty of that separation, and of the within-class deviation.
    per_class_log_std: float = 0.2  # That of each class's own deviation.
    min_class_std: float = 0.15  # Relative to the class separation: a study can look tighter than any site is.
    mean_score_df: float = 4  # Student's t, since a batch effect sometimes resembles a class difference.
    gene_design_effect: float = 4  # Genes shift in correlated groups, so this many count as one.
    predictive_sample_weight: float = 10  # In each class, the predictive samples count as this many labelled ones.
    max_sharpening: float = 2  # The log-odds become at most this many times as steep as the parent's.
    slope_prior_weight: float = 10  # Shrinks each gene's attenuation towards the pooled one, in samples.
    within_class_variance_ratio: float = 2  # For published centroids: relative to the variance between them.


class SimilarityParameters(Struct, frozen=True):
    """For comparing a site's genes with the study's. Correlations are Spearman's, over genes."""

    min_gene_count: int = 10
    many_sample_count: int = 12  # With as many, valid ids always show in the genes' moments or covariances.
    significant_z_score: float = 3.2
    conclusive_z_score: float = 5
    sign_correlation: float = 0.3  # Gene means show the sign beyond ± this. Those of ratios stay within ±0.2.
    sign_z_score: float = 1  # Otherwise the genes' skewness confirms it from this z-score,
    inverted_sign_z_score: float = -0.5  # and refutes it up to this one.
    few_sample_sign_z_score: float = 1.5  # With under `many_sample_count` samples, ± this replaces both.
    min_skewness_variance_ratio: float = 1.5  # Relative to normal values. Public cohorts have 1.95 or more.
    max_row_offset: int = 3
    row_offset_segment_count: int = 4
    permutation_count: int = 1000
    max_correlated_sample_count: int = 100
    min_excess_correlation: float = 0.02
    # Without gene symbols, tissues are compared on identical probes, if the genes' moments correlate this well.
    probe_tissue_limit: float = 1.35
    comparable_mean_correlation: float = 0.75
    comparable_std_correlation: float = 0.4


PARAMETERS = AdaptationParameters()
TRANSFER_PARAMETERS = TransferParameters()
SIMILARITY_PARAMETERS = SimilarityParameters()
