/* A training loop for one world and one rule, with constant settings, that keeps only totals.
   SARSA, ALPHA, GAMMA, EPSILON and START are defined on the compiler's command line. */

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t draw_bits(uint64_t *rng) {
    uint64_t bits = *rng += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

static inline double get_max(double a, double b) { return a > b ? a : b; }

static inline double get_row_max(const double *q) {
    return get_max(get_max(q[0], q[1]), get_max(q[2], q[3]));
}

static inline int choose_action(const double *q, uint64_t *rng) {
    uint64_t bits = draw_bits(rng);
    if (bits < (uint64_t)(EPSILON * 0x1p64)) return bits & 3;
    if (q[0] > q[1] && q[0] > q[2] && q[0] > q[3]) return 0;
    if (q[1] > q[0] && q[1] > q[2] && q[1] > q[3]) return 1;
    if (q[2] > q[0] && q[2] > q[1] && q[2] > q[3]) return 2;
    if (q[3] > q[0] && q[3] > q[1] && q[3] > q[2]) return 3;
    int tied_actions[4], tie_count = 0;
    for (int action = 0; action < 4; action++) {
        tied_actions[tie_count] = action;
        tie_count += q[action] == get_row_max(q);
    }
    return tied_actions[(bits & 0xFFFFFFFF) * tie_count >> 32];
}

/* Returns the number of steps, and stores the sum of the rewards in `total_reward`. */
int64_t train(const uint32_t *next_state, const double *reward, const bool *terminated,
              int64_t episodes, uint64_t seed, double *total_reward) {
    double q[48 * 4] = {0}, sum = 0;
    uint64_t rng = draw_bits(&seed);
    int64_t steps = 0;
    while (episodes--) {
        uint32_t pair = 4 * START + choose_action(q + 4 * START, &rng);
        for (; !terminated[pair]; steps++) {
            uint32_t row = 4 * next_state[pair];
            int action = SARSA ? choose_action(q + row, &rng) : 0;
            double value = SARSA ? q[row + action] : get_row_max(q + row);
            q[pair] += ALPHA * (reward[pair] + GAMMA * value - q[pair]);
            sum += reward[pair];
            pair = row + (SARSA ? action : choose_action(q + row, &rng));
        }
        q[pair] += ALPHA * (reward[pair] - q[pair]);
        sum += reward[pair];
        steps++;
    }
    *total_reward = sum;
    return steps;
}
