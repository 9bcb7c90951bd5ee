// NumPy's C API, which all files of the extension share. module.cc imports it.
#pragma once

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL jaxbind_array_api
#ifndef JAXBIND_IMPORT_NUMPY
#define NO_IMPORT_ARRAY
#endif
#define NO_IMPORT_UFUNC
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>
