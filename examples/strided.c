/* Wraps memory that the program owns, views a part of it, and changes that part in place.
 * `make -C ccore test` builds and runs it. */
#include <stdio.h>

#include <tensorn/tensorn.h>

int main(void) {
    float data[12] = {1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0};
    const int64_t sizes[] = {3, 3}, strides[] = {4, 1};
    tn_storage *storage = NULL;
    tn_tensor *corner = NULL;

    tn_status status = tn_storage_wrap(&storage, data, sizeof data, true, NULL, NULL);
    if (status == TN_OK)
        status = tn_tensor_from_storage(&corner, storage, TN_FLOAT32, 2, sizes, strides, 0);
    if (status == TN_OK) {
        printf("The 3x3 corner is %s.\n",
               tn_tensor_is_contiguous(corner) ? "contiguous" : "not contiguous");
        TN_APPLY1(status, float, x, corner, *x += 6);
    }
    if (status == TN_OK)
        for (int i = 0; i < 12; i++) printf("%g%c", data[i], i < 11 ? ' ' : '\n');
    else
        fprintf(stderr, "%s\n", tn_last_error());

    tn_tensor_release(corner);
    tn_storage_release(storage);
    return status != TN_OK;
}
