//! Dreams and style transfer, on small networks whose answers are known.

use std::ops::ControlFlow;

use backdrive::dream::Dream;
use backdrive::style::{Start, Style};
use backdrive::{Adam, Device, ErrorKind, Layer, Model, ModelBuilder, Monitor, Result, Sliding, Tensor};

fn devices() -> [Device; 2] {
    [Device::cpu(), Device::gpu().unwrap()]
}

fn picture(height: usize, width: usize, colour: impl Fn(usize, usize) -> [f32; 3]) -> Tensor {
    let data: Vec<f32> = (0..height * width).flat_map(|at| colour(at / width, at % width)).collect();
    Tensor::new([height, width, 3], data).unwrap()
}

fn photo() -> Tensor {
    picture(32, 48, |y, x| [0.2 + y as f32 / 64.0, 0.2 + x as f32 / 96.0, if x / 12 == 1 { 0.7 } else { 0.3 }])
}

fn stripes() -> Tensor {
    picture(40, 40, |y, _| if y / 2 % 2 == 0 { [0.9, 0.8, 0.1] } else { [0.4, 0.1, 0.1] })
}

fn mean_colour(picture: &Tensor) -> [f32; 3] {
    [0, 1, 2].map(|c| picture.data().iter().skip(c).step_by(3).sum::<f32>() * 3.0 / picture.data().len() as f32)
}

fn distance(a: &Tensor, b: &Tensor) -> f32 {
    assert_eq!(a.shape(), b.shape());
    a.data().iter().zip(b.data()).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.data().len() as f32
}

/// Channel `c` of `joined`, and class `c` of `p`, like colour `c` alone. On grey, every ReLU is shut.
fn colour_detector() -> Model {
    let net = ModelBuilder::new("colours");
    let x = net.input("x", [3, 16, 16]);
    let detector = |c| {
        let weights = [0, 1, 2].map(|other| if other == c { 1.0 } else { -1.0 });
        x.conv2d([1, 3, 1, 1], &weights, &[0.0], Sliding::new()).relu()
    };
    let pooled =
        net.concat(&[0, 1, 2].map(detector), 1).named("joined").max_pool([2, 2], Sliding::new().stride([2, 2]));
    pooled.global_average_pool().softmax().output("p");
    let red_over_blue: Vec<f32> = [1.0, 0.0, -1.0].iter().flat_map(|&weight| [weight; 256]).collect();
    x.reshape(&[768]).dense(&red_over_blue, &[0.0]).output("flat");
    net.build().unwrap()
}

fn conv(x: Layer, from: usize, to: usize) -> Layer {
    let weights: Vec<f32> = (0..to * from * 9).map(|i| ((i * i) as f32).sin() / (3.0 * from as f32).sqrt()).collect();
    x.conv2d([to, from, 3, 3], &weights, &vec![0.05; to], Sliding::new().padding([1, 1]))
}

fn halved(x: Layer) -> Layer {
    x.max_pool([2, 2], Sliding::new().stride([2, 2]))
}

/// A narrow VGG with these numbers of convolutions before each pool.
fn vgg(blocks: &[usize]) -> Model {
    let net = ModelBuilder::new("vgg");
    let (mut x, mut channels) = (net.input("x", [3, 64, 64]), 3);
    for (block, &convolutions) in blocks.iter().enumerate() {
        for index in 1..=convolutions {
            x = conv(x, channels, 8).relu().named(&format!("relu{}_{index}", block + 1));
            channels = 8;
        }
        x = halved(x);
    }
    x.global_average_pool().output("y");
    net.build().unwrap()
}

#[test]
fn each_channel_or_class_is_dreamed_although_its_relu_starts_shut() {
    for device in devices() {
        for layer in ["joined", "p"] {
            let dreamed = Dream::new(&colour_detector(), layer)
                .channels([2, 0])
                .size(20)
                .learning_rate(0.5)
                .steps(50)
                .run(&device)
                .unwrap();
            assert_eq!(dreamed.pictures[0].shape(), [20, 20, 3]);
            let [blue, red] = [0, 1].map(|index| mean_colour(&dreamed.pictures[index]));
            assert!(blue[2] > blue[0] + blue[1] && red[0] > red[1] + red[2], "{layer}: {blue:?} {red:?}");
        }
    }
}

#[test]
fn a_dream_depends_on_its_seed_and_not_on_its_companions() {
    let dream = Dream::new(&vgg(&[2]), "relu1_2").size(16).steps(5);
    for device in devices() {
        let alone = dream.clone().channels([5]).run(&device).unwrap().pictures.remove(0);
        let many = dream.clone().channels((0..16).map(|i| i % 8).chain([3, 5])).run(&device).unwrap().pictures;
        assert!(distance(&alone, &many[5]) < 1e-4 && distance(&alone, &many[17]) < 1e-4);
        assert!(distance(&alone, &many[16]) > 1e-2);
        assert!(distance(&alone, &dream.clone().channels([5]).seed(1).run(&device).unwrap().pictures[0]) > 1e-3);
    }
}

#[test]
fn a_layer_behind_a_flattening_is_dreamed_at_any_size() {
    let dreamed = Dream::new(&colour_detector(), "flat")
        .channels([0])
        .size(25)
        .learning_rate(0.5)
        .steps(30)
        .run(&Device::cpu())
        .unwrap();
    let [red, _, blue] = mean_colour(&dreamed.pictures[0]);
    assert!(dreamed.pictures[0].shape() == [25, 25, 3] && red > blue + 0.2, "{red} {blue}");
}

#[test]
fn a_dream_in_a_photo_moves_it_toward_the_channel() {
    let dream = Dream::new(&colour_detector(), "joined").channels([1]).photo(photo());
    for device in devices() {
        assert!(distance(&dream.clone().steps(0).run(&device).unwrap().pictures[0], &photo()) < 1e-6);
        let dreamed = dream.clone().steps(5).run(&device).unwrap();
        // The octave whose shorter side would be 12 pixels is left out.
        assert_eq!(dreamed.losses.len(), 3 * 5);
        let (before, after) = (mean_colour(&photo()), mean_colour(&dreamed.pictures[0]));
        assert!(after[1] > before[1] + 0.02 && after[0] < before[0] - 0.02, "{before:?} {after:?}");
    }
}

#[test]
fn style_layers_follow_from_the_structure() {
    let layers = |model: &Model| {
        let styled = Style::new(model, photo()).style(stripes(), 1.0).steps(0).run(&Device::cpu()).unwrap();
        format!("{}; {}", styled.style_layers.join(" "), styled.content_layers.join(" "))
    };
    assert_eq!(layers(&vgg(&[2, 2, 4, 4, 4])), "relu1_1 relu2_1 relu3_1 relu4_1 relu5_1; relu4_2");

    let net = ModelBuilder::new("blocks");
    let mut x = halved(conv(net.input("x", [3, 64, 64]), 3, 8).relu().named("stem"));
    for name in ["residual1", "residual2"] {
        x = (x + conv(conv(x, 8, 8).relu(), 8, 8)).relu().named(name).named(&format!("{name}.alias"));
    }
    x = halved(x);
    for name in ["fire1", "fire2"] {
        let squeezed = conv(x, 8, 2).relu();
        x = net.concat(&[conv(squeezed, 2, 3).relu(), conv(squeezed, 2, 5).relu()], 1).named(name);
    }
    x.global_average_pool().output("y");
    assert_eq!(layers(&net.build().unwrap()), "stem residual1 fire1; fire2");
}

fn transfer() -> Style {
    Style::new(&vgg(&[1, 1]), photo()).style(stripes(), 1.0).steps(40)
}

#[test]
fn lbfgs_gets_further_than_adam_and_the_photo_takes_the_styles_colours() {
    for device in devices() {
        let [lbfgs, adam] = [transfer(), transfer().optimizer(Adam::new(0.02))].map(|job| job.run(&device).unwrap());
        let [first, last, adams] = [lbfgs.losses[0], lbfgs.losses[39], adam.losses[39]];
        assert!(last < adams && adams < first, "{first} {last} {adams}");
        let [red, _, blue] = mean_colour(&lbfgs.picture);
        assert!(red > blue + 0.25 && lbfgs.picture.data().iter().all(|x| (0.0..=1.0).contains(x)), "{red} {blue}");
    }
}

#[test]
fn adam_moves_a_picture_whose_activations_are_tiny() {
    let net = ModelBuilder::new("faint");
    (conv(net.input("x", [3, 8, 8]), 3, 8).relu() * net.constant(&1e-4.into())).output("y");
    let job =
        Style::new(&net.build().unwrap(), photo()).style(stripes(), 1.0).style_layers(["y"]).content_layers(["y"]);
    let styled = job.size(300).first_size(300).optimizer(Adam::new(0.02)).steps(1).run(&Device::cpu()).unwrap();
    let unmoved = Style::new(&vgg(&[1]), photo()).style(stripes(), 1.0).size(300).first_size(300).steps(0);
    assert!(distance(&styled.picture, &unmoved.run(&Device::cpu()).unwrap().picture) > 0.019);
}

#[test]
fn style_options_do_what_they_say() {
    let run = |job: Style| job.run(&Device::cpu()).unwrap().picture;
    let plain = run(transfer());
    assert!(distance(&run(transfer().strength(0.0).smoothness(0.0)), &photo()) < 1e-6);
    assert!(distance(&run(transfer().strength(0.02)), &photo()) < distance(&plain, &photo()));
    assert_eq!(run(transfer().style(photo(), 0.0)), plain);
    assert_eq!(run(transfer().style(stripes(), 3.0)), plain);
    assert!(
        mean_colour(&run(transfer().style(picture(9, 9, |_, _| [0.0, 0.0, 1.0]), 5.0)))[2]
            > mean_colour(&plain)[2] + 0.2
    );
    assert!(distance(&run(transfer().scale(2.0)), &plain) > 1e-3);
    let white = picture(32, 48, |_, _| [1.0; 3]);
    assert_eq!(run(transfer().start(Start::Picture(white.clone())).steps(0)), white);
    assert!(distance(&run(transfer().start(Start::Noise).steps(0)), &picture(32, 48, |_, _| [0.5; 3])) < 0.03);

    let (kept, photo) = (run(transfer().keep_colors(true)), photo());
    let unclipped =
        kept.data().chunks(3).zip(photo.data().chunks(3)).filter(|(a, _)| a.iter().all(|&x| x > 0.0 && x < 1.0));
    let shifts: Vec<_> = unclipped.map(|(a, b)| ((a[0] - a[2]) - (b[0] - b[2])).abs()).collect();
    assert!(shifts.len() > 700 && shifts.iter().all(|&shift| shift < 1e-5) && distance(&kept, &photo) > 0.01);
}

#[test]
fn frames_come_at_the_full_size_through_all_sizes() {
    let mut frames = Vec::new();
    let keep = |step, frame: &Tensor| -> Result<()> {
        frames.push((step, frame.clone()));
        Ok(())
    };
    let job = transfer().size(68).first_size(48).steps(6);
    let styled = job.run_with_frames(&Device::cpu(), &mut Monitor::new(), 4, keep).unwrap();
    assert_eq!(frames.iter().map(|frame| frame.0).collect::<Vec<_>>(), [4, 8, 12]);
    assert!(frames[0].1.shape() == [45, 68, 3] && frames[2].1 == styled.picture);

    let refuse = |step, _: &Tensor| Err(Box::<dyn std::error::Error>::from(format!("no room for frame {step}")));
    let error = job.run_with_frames(&Device::cpu(), &mut Monitor::new(), 4, refuse).unwrap_err();
    assert_eq!(error.to_string(), "no room for frame 4");
}

/// Stops `job` at every chance and resumes it, which must end on the bits of an unbroken run.
fn assert_resumes<T: PartialEq>(job: impl Fn(&mut Monitor) -> Result<T>) {
    let folder = tempfile::tempdir().unwrap();
    let (unbroken, mut reached) = (job(&mut Monitor::new()).unwrap(), 0);
    for stops in 0..100 {
        let before = reached;
        let mut monitor = Monitor::new().checkpoint(folder.path().join("run")).on_progress(|progress| {
            reached = progress.done.max(reached);
            if progress.done > before { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let result = job(&mut monitor).unwrap();
        if !monitor.interrupted() {
            return assert!(stops >= 4 && result == unbroken, "after {stops} stops");
        }
    }
    panic!("the job never ends");
}

#[test]
fn stopped_jobs_resume_to_the_same_bits() {
    let dream = Dream::new(&vgg(&[1]), "relu1_1").channels([1, 2]);
    let style = transfer().size(68).first_size(48).steps(3);
    for device in devices() {
        for dream in [dream.clone().size(16).steps(4), dream.clone().photo(photo()).octaves(2).steps(2)] {
            assert_resumes(|monitor| dream.run_with(&device, monitor).map(|done| (done.pictures, done.losses)));
        }
        assert_resumes(|monitor| style.run_with(&device, monitor).map(|done| (done.picture, done.losses)));
    }
}

#[test]
fn another_jobs_checkpoint_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run =
        |job: Style| job.steps(1).run_with(&Device::cpu(), &mut Monitor::new().checkpoint(folder.path().join("run")));
    run(transfer()).unwrap();
    for other in [transfer().strength(2.0), transfer().style(photo(), 1.0), transfer().start(Start::Noise)] {
        assert_eq!(run(other).unwrap_err().kind(), ErrorKind::Checkpoint);
    }
}

fn advised_size(error: &backdrive::Error) -> usize {
    let text = error.to_string();
    text.rsplit("a size of ").next().and_then(|rest| rest.split(' ').next()?.parse().ok()).expect(&text)
}

#[test]
fn a_job_that_is_too_large_names_a_size_that_fits() {
    let device = Device::cpu().with_max_memory(20 << 20);
    let error = transfer().size(4000).run(&device).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let size = advised_size(&error);
    assert!(size > 100, "{error}");
    transfer().size(size).steps(1).run(&device).unwrap();
}

#[test]
fn a_job_past_the_limit_of_elements_names_a_size_that_fits() {
    // At this size the first layer has 2³² elements.
    let net = ModelBuilder::new("wide");
    net.input("x", [3, 16, 16]).conv2d([16, 3, 1, 1], &[0.1; 48], &[], Sliding::new()).relu().output("y");
    let dream = Dream::new(&net.build().unwrap(), "y").photo(stripes()).steps(1).octaves(1);
    let device = Device::cpu().with_max_memory(20 << 20);
    let error = dream.clone().size(16_384).run(&device).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    dream.size(advised_size(&error)).run(&device).unwrap();
}

#[test]
fn mistakes_are_named() {
    let dream = |change: fn(Dream) -> Dream| change(Dream::new(&vgg(&[1, 1]), "relu2_1")).run(&Device::cpu()).map(drop);
    let style = |change: fn(Style) -> Style| change(transfer()).run(&Device::cpu()).map(drop);
    let cases = [
        (dream(|job| job.channels([0, 8])), ErrorKind::Options, "no channel 8"),
        (dream(|job| job.channels(0..)), ErrorKind::Limit, "4096"),
        (dream(|job| job.size(0)), ErrorKind::Options, "size"),
        (dream(|job| job.size(usize::MAX)), ErrorKind::Limit, "4096"),
        (dream(|job| job.learning_rate(f64::NAN)), ErrorKind::Options, "learning rate"),
        (dream(|job| job.photo(Tensor::full([4, 4, 3], 255.0).unwrap())), ErrorKind::Input, "255"),
        (dream(|job| job.photo(1.0.into())), ErrorKind::Shape, "no picture"),
        (style(|job| job.style_layers(["relu1"])), ErrorKind::UnknownTensor, "relu1_1"),
        (style(|job| job.style_layers(["y"])), ErrorKind::Shape, "`y`"),
        (style(|job| job.style(photo(), -1.0)), ErrorKind::Options, "weight"),
        (style(|job| job.scale(0.0)), ErrorKind::Options, "scale"),
        (style(|job| job.size(usize::MAX)), ErrorKind::Limit, "16384"),
    ];
    for (result, kind, words) in cases {
        let error = result.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
}
