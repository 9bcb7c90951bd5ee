/* The Rusanov flux of the 2-D Euler equations on a periodic grid, and its derivative.
 *
 * A state is four arrays: density, the two velocities, pressure. A flux is four too: mass, the two
 * momenta, energy. Element i of a flux belongs to the face between cell i and the next along the
 * axis, where the two states are cell + slope / 2 and next cell - next slope / 2. */
#include <assert.h>
#include <math.h>
#include <stdint.h>

#define GAMMA (5.0 / 3.0)
#define CHUNK 256 /* faces at a time, so that their scratch space stays in the cache */

/* Components in the face's own frame: along its normal, and across it. */
typedef struct { double mass, along, across, energy; } Vector;
typedef struct { double density, along, across, pressure; } State;
typedef struct { double* restrict of[4]; } Fields;

static inline State face_state(Fields cells, Fields slopes, int64_t i, double side) {
  return (State){cells.of[0][i] + side * slopes.of[0][i], cells.of[1][i] + side * slopes.of[1][i],
                 cells.of[2][i] + side * slopes.of[2][i], cells.of[3][i] + side * slopes.of[3][i]};
}

static inline Vector conserved(State w) {
  const double kinetic = 0.5 * w.density * (w.along * w.along + w.across * w.across);
  return (Vector){w.density, w.density * w.along, w.density * w.across,
                  w.pressure * (1 / (GAMMA - 1)) + kinetic};
}

static inline double sound_speed(State w) { return sqrt(GAMMA * w.pressure / w.density); }

/* One side's share of the flux, (F(w) + speed * U(w)) / 2. The speed is negative on the right. */
static inline Vector share(State w, double speed) {
  const Vector u = conserved(w);
  const double drift = 0.5 * (w.along + speed);
  return (Vector){drift * u.mass, drift * u.along + 0.5 * w.pressure, drift * u.across,
                  drift * u.energy + 0.5 * w.along * w.pressure};
}

static inline double dot(Vector a, Vector b) {
  return a.mass * b.mass + a.along * b.along + a.across * b.across + a.energy * b.energy;
}

/* The cotangent of w, from that of its share, `ct`, and that of its own signal speed. */
static inline State share_vjp(State w, double speed, Vector ct, double ct_signal) {
  const double drift = 0.5 * (w.along + speed), ct_sound = 0.5 * ct_signal * sound_speed(w);
  const double kinetic = 0.5 * (w.along * w.along + w.across * w.across);
  const double ct_root = ct_sound / (w.density * w.pressure);
  return (State){
      drift * (ct.mass + ct.along * w.along + ct.across * w.across + ct.energy * kinetic) -
          ct_root * w.pressure,
      drift * w.density * (ct.along + ct.energy * w.along) +
          0.5 * (dot(ct, conserved(w)) + ct.energy * w.pressure) +
          (w.along >= 0 ? ct_signal : -ct_signal),
      drift * w.density * (ct.across + ct.energy * w.across),
      drift * ct.energy * (1 / (GAMMA - 1)) + 0.5 * (ct.along + ct.energy * w.along) +
          ct_root * w.density};
}

/* `arrays` has the cells, the slopes, the flux or its cotangent, and then for the derivative the
 * cotangents of the cells and of the slopes. These serve the faces [begin, end), whose right-hand
 * cells lie `next` elements on. */
typedef void Faces(const Fields* arrays, int64_t begin, int64_t end, int64_t next);

static void flux_of_faces(const Fields* arrays, int64_t begin, int64_t end, int64_t next) {
  const Fields cells = arrays[0], slopes = arrays[1], flux = arrays[2];
#pragma omp simd
  for (int64_t i = begin; i < end; ++i) {
    const State l = face_state(cells, slopes, i, 0.5);
    const State r = face_state(cells, slopes, i + next, -0.5);
    const double left = fabs(l.along) + sound_speed(l), right = fabs(r.along) + sound_speed(r);
    const double speed = left > right ? left : right;
    const Vector a = share(l, speed), b = share(r, -speed);
    flux.of[0][i] = a.mass + b.mass;
    flux.of[1][i] = a.along + b.along;
    flux.of[2][i] = a.across + b.across;
    flux.of[3][i] = a.energy + b.energy;
  }
}

static void vjp_of_faces(const Fields* arrays, int64_t begin, int64_t end, int64_t next) {
  const Fields cells = arrays[0], slopes = arrays[1], ct_flux = arrays[2];
  double ct_left[4][CHUNK], ct_right[4][CHUNK];
  for (int64_t j = 0; j < end - begin; ++j) {
    const int64_t i = begin + j;
    const State l = face_state(cells, slopes, i, 0.5);
    const State r = face_state(cells, slopes, i + next, -0.5);
    const Vector ct = {ct_flux.of[0][i], ct_flux.of[1][i], ct_flux.of[2][i], ct_flux.of[3][i]};
    const double left = fabs(l.along) + sound_speed(l), right = fabs(r.along) + sound_speed(r);
    const double speed = left > right ? left : right;
    const double ct_speed = 0.5 * (dot(ct, conserved(l)) - dot(ct, conserved(r)));
    const double lefts_part = left > right ? 1 : left < right ? 0 : 0.5; /* as in jnp.maximum */
    const State a = share_vjp(l, speed, ct, ct_speed * lefts_part);
    const State b = share_vjp(r, -speed, ct, ct_speed * (1 - lefts_part));
    ct_left[0][j] = a.density, ct_right[0][j] = b.density;
    ct_left[1][j] = a.along, ct_right[1][j] = b.along;
    ct_left[2][j] = a.across, ct_right[2][j] = b.across;
    ct_left[3][j] = a.pressure, ct_right[3][j] = b.pressure;
  }
  /* Apart from the loop above, which would not vectorise if neighbours added to one cell in it. */
  for (int k = 0; k < 4; ++k) {
    double *restrict cell = arrays[3].of[k] + begin, *restrict slope = arrays[4].of[k] + begin;
    for (int64_t j = 0; j < end - begin; ++j) {
      cell[j] += ct_left[k][j];
      slope[j] += 0.5 * ct_left[k][j];
    }
    for (int64_t j = 0; j < end - begin; ++j) {
      cell[j + next] += ct_right[k][j];
      slope[j + next] -= 0.5 * ct_right[k][j];
    }
  }
}

static void in_chunks(Faces* faces, const Fields* arrays, int64_t i, int64_t end, int64_t next) {
  for (; i < end; i += CHUNK) faces(arrays, i, i + CHUNK < end ? i + CHUNK : end, next);
}

static void sweep(Faces* faces, const double* const* stacks, int count, int nx, int ny, int axis) {
  assert(axis == 0 || axis == 1);
  const int64_t size = (int64_t)nx * ny, step = axis == 0 ? ny : 1, period = axis == 0 ? size : ny;
  Fields arrays[5];
  for (int k = 0; k < count; ++k) {
    double* q = (double*)stacks[k];
    arrays[k] = (Fields){{q, q + (1 + axis) * size, q + (2 - axis) * size, q + 3 * size}};
  }
  for (int64_t start = 0; start < size; start += period) {
    const int64_t last = start + period - step;
    in_chunks(faces, arrays, start, last, step);
    in_chunks(faces, arrays, last, last + step, step - period);
  }
}

void rusanov(int nx, int ny, int axis, const double cells[4][nx][ny],
             const double slopes[4][nx][ny], double flux[4][nx][ny]) {
  sweep(flux_of_faces, (const double*[]){**cells, **slopes, **flux}, 3, nx, ny, axis);
}

/* Takes rusanov's inputs, its result and that result's cotangent. Adds to the last two arrays. */
void rusanov_vjp(int nx, int ny, int axis, const double cells[4][nx][ny],
                 const double slopes[4][nx][ny], const double flux[4][nx][ny],
                 const double ct_flux[4][nx][ny], double ct_cells[4][nx][ny],
                 double ct_slopes[4][nx][ny]) {
  const double* stacks[] = {**cells, **slopes, **ct_flux, **ct_cells, **ct_slopes};
  sweep(vjp_of_faces, stacks, 5, nx, ny, axis);
}
