/* Predicts one row: predict MODEL VALUE...   An empty value is missing. */
#include <stdio.h>
#include <stdlib.h>

#include "rboost.h"

static void check(int status) {
  if (status != RBOOST_OK) {
    fprintf(stderr, "%s\n", rboost_last_error());
    exit(status);
  }
}

int main(int argc, char **argv) {
  rboost_model *model;
  check(rboost_load(argv[1], &model));
  size_t n_features = rboost_n_features(model), width = rboost_width(model, RBOOST_VALUE);
  if ((size_t)argc != n_features + 2) {
    fprintf(stderr, "the model needs %zu values\n", n_features);
    return 1;
  }

  double *row = calloc(n_features, sizeof *row), *out = malloc(width * sizeof *out);
  const char *const *cells = (const char *const *)argv + 2;
  for (size_t feature = 0; feature < n_features; feature++) {
    /* Numbers and dates are parsed here, and text is passed as it is. */
    if (!rboost_is_text(model, feature)) {
      check(rboost_encode_category(model, feature, cells[feature], &row[feature]));
    }
  }
  check(rboost_predict_text(model, row, cells, 1, NULL, RBOOST_VALUE, 1, out));
  for (size_t at = 0; at < width; at++) {
    const char *name = rboost_class_name(model, at);
    printf("%s %.17g\n", name ? name : "prediction", out[at]);
  }

  free(row);
  free(out);
  rboost_free(model);
  return 0;
}
