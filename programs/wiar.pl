% The 16 activities of WiAR (Guo et al., Healthcom 2017) as compositions of seven body concepts.
%
% The descriptions come from the activities' names and were not checked against video.
% Every value of every concept is shared by two activities or more, so none is an activity in disguise.

nn(arms_net,   [X], V, [none, one, both])                      :: arms(X, V).
nn(hands_net,  [X], V, [low, chest, face, overhead])           :: hand_height(X, V).
nn(legs_net,   [X], V, [none, one, both])                      :: legs(X, V).
nn(torso_net,  [X], V, [upright, lowered])                     :: torso(X, V).
nn(rhythm_net, [X], V, [once, repeated, held])                 :: rhythm(X, V).
nn(path_net,   [X], V, [sideways, forward, diagonal, down])    :: direction(X, V).
nn(pace_net,   [X], V, [steady, quick])                        :: pace(X, V).

% Most combinations, such as a kick with both hands overhead, are none of the 16.
intended(gaps).

% Which parts of the body take part.
gesture(X, Arms, Height) :- arms(X, Arms), hand_height(X, Height), legs(X, none), torso(X, upright).
kick(X)                  :- arms(X, none), hand_height(X, low), legs(X, one), torso(X, upright).
lowering(X, Legs)        :- arms(X, none), hand_height(X, low), legs(X, Legs), torso(X, lowered).
stride(X)                :- arms(X, both), hand_height(X, low), legs(X, both), torso(X, upright).

% How they move.
moves(X, Rhythm, Direction, Pace) :- rhythm(X, Rhythm), direction(X, Direction), pace(X, Pace).

activity(X, horizontal_wave) :- gesture(X, one, chest),     moves(X, repeated, sideways, steady).
activity(X, high_wave)       :- gesture(X, one, overhead),  moves(X, repeated, sideways, steady).
activity(X, two_hand_wave)   :- gesture(X, both, overhead), moves(X, repeated, sideways, steady).
activity(X, high_throw)      :- gesture(X, one, overhead),  moves(X, once, forward, quick).
activity(X, draw_x)          :- gesture(X, one, chest),     moves(X, repeated, diagonal, steady).
activity(X, draw_tick)       :- gesture(X, one, chest),     moves(X, once, diagonal, steady).
activity(X, toss_paper)      :- gesture(X, one, chest),     moves(X, once, forward, quick).
activity(X, forward_kick)    :- kick(X),                    moves(X, once, forward, quick).
activity(X, side_kick)       :- kick(X),                    moves(X, once, sideways, quick).
activity(X, bend)            :- lowering(X, none),          moves(X, once, forward, steady).
activity(X, clap)            :- gesture(X, both, chest),    moves(X, repeated, sideways, quick).
activity(X, walk)            :- stride(X),                  moves(X, repeated, forward, steady).
activity(X, phone_call)      :- gesture(X, one, face),      moves(X, held, sideways, steady).
activity(X, drink)           :- gesture(X, one, face),      moves(X, held, forward, steady).
activity(X, sit_down)        :- lowering(X, both),          moves(X, held, down, steady).
activity(X, squat)           :- lowering(X, both),          moves(X, once, down, steady).
