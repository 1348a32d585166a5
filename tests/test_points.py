"""The latent of points in an image."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import minidreamer
from minidreamer import UserError, grad, jit, nn
from minidreamer.autograd import Tensor
from minidreamer.training.configuring import configure
from minidreamer.world.images import Pyramid
from minidreamer.world.points import LIGHTING, POINTS, PointVision
from pictures import Lamp
from toys import Sampled

SIDE = 16


def made(sketcher=None):
    layers = nn.Layers(16, nn.RMSNorm, np.random.default_rng(0))
    sketcher = sketcher or layers.mlp(2 * POINTS + 2, 1, (SIDE // 2) ** 2, gain=0)
    return PointVision(Pyramid((SIDE, SIDE, 1), (8,)), 2, sketcher, layers)


def scenes(rng, count=32):
    """A bright spot and a dim one under light of any level: pictures, and places [count, 4]."""
    places, (rows, columns) = rng.uniform(2, SIDE - 3, (count, 4)), np.indices((SIDE, SIDE))
    y, x, v, u = places.T[..., None, None]
    pictures = rng.uniform(20, 80, (count, 1, 1)) + rng.normal(0, 3, (count, SIDE, SIDE))
    for light, down, across in ((160, y, x), (60, v, u)):
        pictures += light * np.exp(-((rows - down) ** 2 + (columns - across) ** 2) / 2)
    return Tensor(pictures.reshape(1, count, -1)), places


def test_points_settle_on_a_bright_thing_and_come_to_follow_a_dim_one():
    vision, rng = made(), np.random.default_rng(0)
    optimizer = nn.AdamW(vision.parameters(), 0.01)

    @jit
    def learn(pixels):
        vision.update(pixels)
        loss = vision.error(vision.encode(pixels), pixels).mean()
        return optimizer.step(grad(loss, vision.parameters()))

    def explained():
        pixels, places = scenes(rng, 600)
        points = np.c_[vision.encode(pixels).numpy()[0, :, : 2 * POINTS], np.ones(600)]
        fit = np.linalg.lstsq(points[:400], places[:400])[0]
        return 1 - ((points[400:] @ fit - places[400:]) ** 2).mean(0) / places.var(0)

    learn(scenes(rng)[0])
    assert explained()[2:].max() < 0.35
    for _ in range(600):
        learn(scenes(rng)[0])
    assert (explained() > [0.98, 0.98, 0.5, 0.5]).all()  # In so small a picture they often overlap.


def test_a_sketch_is_drawn_at_the_scale_of_the_picture():
    vision = made(sketcher=lambda latents: latents)
    vision.usual.mean.assign(np.full(SIDE**2, 100))
    vision.coarse.variance.assign(np.array([9**2]))  # With one level more, a score of 1 is 10.
    corners = np.zeros((8, 8))
    corners[[0, 7, 0, 7], [1, 6, 6, 1]], corners[3:5, 3:5] = 1, -1  # neither level nor sloped
    sketch = Tensor((corners + 2 * LIGHTING).reshape(1, -1))
    expected = 100 + 20 + 10 * np.kron(corners, np.ones((2, 2)))
    np.testing.assert_allclose(vision.decode(sketch).numpy()[0], expected.ravel(), rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "latent"),
    [
        ({}, "points"),
        ({"world.channels": [8, 8], "world.deter": 32}, "points"),
        ({"world.latent": "categorical"}, "categorical"),
        ({"world.free_nats": 3}, "gaussian"),
        ({"world.convolutions": "pooled"}, "gaussian"),
    ],
)
def test_a_camera_gets_points_unless_a_setting_asks_for_a_learned_code(settings, latent):
    camera = Box(0, 255, (32, 32, 3), np.uint8)
    assert configure(lambda: Sampled(camera), settings=settings).world.latent == latent


def test_discrete_actions_keep_the_learned_code_and_points_need_an_image(tmp_path):
    assert configure(Lamp).world.latent == "gaussian"
    with pytest.raises(UserError, match="needs an image"):
        minidreamer.train("Pendulum-v1", preset="points", steps=10, out=tmp_path / "run")
