/* Predict with an rboost model from C. Build the library with `cargo build --release --features capi`.
 * A model is immutable: any number of threads may use it at once. */
#ifndef RBOOST_H
#define RBOOST_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rboost_model rboost_model;

/* After any status but RBOOST_OK, rboost_last_error tells why, and no output was written. */
enum rboost_status { RBOOST_OK, RBOOST_INVALID, RBOOST_IO, RBOOST_INTERNAL, RBOOST_OUT_OF_MEMORY };

enum rboost_output {
  RBOOST_VALUE, /* predictions, or a classifier's probabilities */
  RBOOST_RAW,   /* scores before the link */
  RBOOST_CLASS  /* the position of the most probable class */
};

/* This thread's latest error. The text lasts until its next one. */
const char *rboost_last_error(void);

/* The path is UTF-8 on every platform, including Windows. */
int rboost_load(const char *path, rboost_model **out);
int rboost_from_bytes(const unsigned char *bytes, size_t len, rboost_model **out);
/* NULL is allowed. */
void rboost_free(rboost_model *model);

size_t rboost_n_features(const rboost_model *model);
/* 0 unless the model is a classifier. */
size_t rboost_n_classes(const rboost_model *model);
/* How many numbers of this output each row gets. */
size_t rboost_width(const rboost_model *model, int output);
/* UTF-8 that lasts as long as the model, or NULL if there is no such name. */
const char *rboost_feature_name(const rboost_model *model, size_t feature);
const char *rboost_class_name(const rboost_model *model, size_t position);

/* Whether a feature holds text. It goes to rboost_predict_text, or through rboost_encode_category. */
bool rboost_is_text(const rboost_model *model, size_t feature);
/* The number that stands for a cell of UTF-8 text, in any feature. A category that training never
 * saw has a number too. Numbers and ISO 8601 dates are parsed, and a marker such as "NA" gives NaN.
 * Text that the feature cannot hold is RBOOST_INVALID. */
int rboost_encode_category(const rboost_model *model, size_t feature, const char *category,
                           double *out);

/* rows:      n_rows * rboost_n_features numbers, row after row, in the order of training. NaN is
 *            missing. Dates are seconds since 1970-01-01 UTC, and durations are seconds.
 * offset:    NULL, or n_rows * rboost_width(model, RBOOST_RAW) numbers to add to the raw scores.
 * n_threads: the most threads for a large batch; 0 means all cores.
 * out:       room for n_rows * rboost_width(model, output) numbers. */
int rboost_predict(const rboost_model *model, const double *rows, size_t n_rows,
                   const double *offset, int output, int n_threads, double *out);

/* The same, but features that hold text are given as text. A model that reads the words of free
 * text needs this function.
 * texts: n_rows * rboost_n_features pointers, laid out like rows. For a feature that holds text, the
 *        pointer is a UTF-8 string, or NULL if it is missing, and the number in rows is ignored. For
 *        any other feature, the pointer is ignored. */
int rboost_predict_text(const rboost_model *model, const double *rows, const char *const *texts,
                        size_t n_rows, const double *offset, int output, int n_threads,
                        double *out);

#ifdef __cplusplus
}
#endif

#endif
