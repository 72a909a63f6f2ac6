"""Chaining of tie points across frame pairs into tracks.

With two photos, a long baseline over low ground is indistinguishable from a short one over high ground. A tie
point that is also in a third photo propagates the scale, so such points have priority.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wiltwatch_app.photogrammetry.scene import Indices, Rays, Ties, renumber_labels

TRACKS_PER_PAIR = 16


def build_tie_tracks(ties: list[Ties]) -> tuple[Rays, Indices]:
    """Return the rays of up to `TRACKS_PER_PAIR` tie points per frame pair, and their track indices."""
    rays = Rays.concatenate_rays([a for a, _ in ties] + [b for _, b in ties])
    keys = np.column_stack([rays.frame, rays.ground[:, :2].round(3)])
    _, first_indices, ray_indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    rays, endpoints = rays[first_indices], ray_indices.reshape(2, -1)
    adjacency = coo_array((np.ones(endpoints.shape[1]), tuple(endpoints)), shape=(len(rays), len(rays)))
    track = connected_components(adjacency, directed=False)[1].astype(np.intp)

    size = np.bincount(track)
    frame_counts = np.bincount(np.unique(np.column_stack([track, rays.frame]), axis=0)[:, 0])
    track_priority = np.where(frame_counts == size, np.minimum(size, 3), 0)
    # At equal priority, all pairs prefer the same tracks, which are spread over the image.
    random_tiebreaker = np.random.default_rng(0).random(len(size))
    is_selected = np.zeros(len(size), bool)
    for pair_tracks in np.split(track[endpoints[0]], np.cumsum([len(a) for a, _ in ties])[:-1]):
        is_selected[
            pair_tracks[
                np.argsort(-track_priority[pair_tracks] - random_tiebreaker[pair_tracks])[:TRACKS_PER_PAIR]
            ]
        ] = True
    ray_mask = (is_selected & (track_priority > 0))[track]
    return rays[ray_mask], renumber_labels(track[ray_mask])
